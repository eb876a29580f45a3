"""Every stage as a whole process, beside its fastest peer. Run `make bench`."""
