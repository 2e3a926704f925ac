"""``td2 label``: browser-based editing of tracks and spans, saved after every edit."""
