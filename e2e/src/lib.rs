//! Test beds for the built binary and image.
