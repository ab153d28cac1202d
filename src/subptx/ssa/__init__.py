"""Static single assignment form: a kernel in which each value has one definition, and no register yet."""
