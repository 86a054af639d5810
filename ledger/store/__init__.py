"""The store on disk: typed events, journals, hash chains, blobs and heads. docs/format.md specifies the format."""
