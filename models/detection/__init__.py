"""The face detector: skin prescreen, DCT-GMM-AdaBoost cascade and two CNNs."""
