"""What a run's record tells about the coordinates of its results."""

from detcli.readers.results import ResultSet


def lacks_sizes(results: ResultSet) -> bool:
    """Whether the run knew no photo's size, so that its boxes, widths and heights are the network input's."""
    config = results.record.config if results.record else {}
    return "model" in config and not any(config.get("input", {}).get(key) for key in ("images", "sizes", "image_size"))


def keeps_letterbox(results: ResultSet) -> bool:
    """Whether the boxes are fractions of a padded input, and so not of the photo."""
    config = results.record.config if results.record else {}
    return lacks_sizes(results) and config["model"].get("resize", "stretch") != "stretch"
