"""The templates of the notes under a chart. The report's page receives them too, and formats them in JavaScript."""

CAPTIONS = {
    "pooled": "Median and {band} over the planned seeds; dashed where a seed has no value.",
    "mark": "({number}) Curriculum, {steps}: {text}{only}.",
    "only": " (only {curves})",
    "unmarked": "Too many changes to mark: {names}.",
    "all_marks": "the curriculum",
}
