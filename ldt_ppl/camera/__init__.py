"""What the camera and the editor did to a clip, as opposed to what moves in the scene."""
