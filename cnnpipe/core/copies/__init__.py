"""Finds the images that are one picture: resaved, resized, darker, mirrored or turned."""
