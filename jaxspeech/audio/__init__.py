"""Audio files, the decoded cache, features and augmentation."""
