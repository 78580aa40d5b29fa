"""Files on this machine: atomic writes, the cache, downloads and the hiding of credentials."""
