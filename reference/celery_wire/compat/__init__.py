"""Running other libraries' apps on our worker."""
