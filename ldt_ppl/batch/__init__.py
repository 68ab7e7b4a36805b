"""From video files to folders of results, on any executor.

`runner` does a `Job` for each of many clips. `segmenting` is the job behind `segment_many`.
"""
