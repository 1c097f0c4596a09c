"""Face embeddings and the other descriptors that group tracks into people."""
