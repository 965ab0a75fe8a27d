"""The default preset's scorer. For a src s and a dst d,

    score = (w_own u_s + w_context c_s) . e_d       embeddings, learned by SGD
          + sum over n of w_n h_n . h_d             the dst n that s names, by their id hashes
          + sum over k of w_k log(1 + 20 count_dk)  trends
          + w_offset

The mixing weights w are learned from the stream, and multiplied into the src's vector.
Time is the count of events. A timestamp is read only to tell a basket: one src's events with one
timestamp. docs/model.md explains each part.
"""
