"""Reading rows from local and slow storage, beside other loaders."""
