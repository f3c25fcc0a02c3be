"""Worker assembly, pools and the embedded server."""
