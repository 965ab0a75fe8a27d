"""Reading the published vectors back."""
