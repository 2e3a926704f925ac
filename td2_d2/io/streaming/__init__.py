"""Live inputs (RTSP, cameras and pipes) and the recording of their scene graphs."""
