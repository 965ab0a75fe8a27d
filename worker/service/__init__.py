"""`edgewake serve`: the shelves over HTTP, and a page to look at them."""
