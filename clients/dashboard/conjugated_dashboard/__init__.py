"""The dashboard: plain files, which the daemon serves as they are."""
