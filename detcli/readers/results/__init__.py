"""Result files into detections."""
