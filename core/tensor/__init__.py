"""Expected tensor decomposition: CP factors learned from a stream of sparse tensors."""
