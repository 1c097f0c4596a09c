"""Groups tracks across videos into identities, finds them from photos, and applies users' corrections."""

WORKER_MODULE = "facetracks.transforms.identification.steps"
PHOTO_MODULE = "facetracks.transforms.identification.photos"
