"""Find the segmentation that a fit starts from, and its rivals.

`births` finds the small, thin and faint layers, through `lines` and `activity`. `cell_graph` cuts
the rest of the frame into small cells and describes each. `proposals` groups them into regions in
many ways, `judge` scores them, and `settling` moves the best ones' borders pixel by pixel.
`explore` runs all that, and `mixed` spreads a fit's label probabilities over the rivals.
"""

from ldt_ppl.search.births import outlined
from ldt_ppl.search.exploration import MOST_REGIONS, Found, explore
from ldt_ppl.search.rivals import mixed

__all__ = ["MOST_REGIONS", "Found", "explore", "mixed", "outlined"]
