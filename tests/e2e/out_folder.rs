//! What a run does to the files in its output folder.
