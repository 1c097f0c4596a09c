"""The errors that are the user's to fix. Any other exception, apart from `OSError`, is a bug in facetracks."""


class UsageError(ValueError):
    """An argument is invalid, or names a file or directory that cannot serve its purpose. Commands exit with 2."""


class InputError(ValueError):
    """Stored data is damaged or unsupported. Commands exit with 1."""
