"""YUV images, resampling, image pyramids, face geometry and non-maximum suppression."""
