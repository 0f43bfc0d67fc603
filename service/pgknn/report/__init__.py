"""Results as people read them: terminal views, notebook views and plots."""
