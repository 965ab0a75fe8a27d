"""The tensor model beside batch ALS, and its optimisers beside each other."""
