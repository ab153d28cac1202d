"""Instructions as text, in nvdisasm's spelling."""
