"""Find the segmentation that a fit starts from, and its rivals.

`surveys` cuts the frame into small cells and describes each. `proposals` groups them in many ways,
`judge` scores the groupings, and `settling` moves the best ones' borders pixel by pixel. `explore`
runs all that, and `mixed` spreads a fit's label probabilities over the rivals.
"""

from ldt_ppl.search.exploration import AUTO_LAYERS, Found, explore
from ldt_ppl.search.rivals import mixed

__all__ = ["AUTO_LAYERS", "Found", "explore", "mixed"]
