"""Theory or simulation over large labelled grids, streamed to a store."""
