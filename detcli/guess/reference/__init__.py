"""The settings under which a dump gives a reference's detections."""
