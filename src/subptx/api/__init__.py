"""The public functions, one file each: they take what a user has and join the layers below."""
