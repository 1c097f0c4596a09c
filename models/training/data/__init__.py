"""Training images, labels and augmentation."""
