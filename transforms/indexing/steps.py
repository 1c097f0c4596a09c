"""The functions that indexing runs in worker processes. The fork server preloads this module."""

from facetracks.transforms.indexing.commit import commit_file
from facetracks.transforms.indexing.planning import contains_video, plan_file
from facetracks.transforms.indexing.prebuilding import prebuild_rows
from facetracks.transforms.indexing.scoring import score_run
from facetracks.transforms.indexing.warm_up import warm_up

__all__ = ["commit_file", "contains_video", "plan_file", "prebuild_rows", "score_run", "warm_up"]
