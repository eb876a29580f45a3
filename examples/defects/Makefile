# Finds small, rare defects. Put photographs in parts/good/ and parts/scratched/, or let
# `make parts` draw some, then run `make`.
#
# A scratch covers a thousandth of an image, so a mean would drown it: this pools by maximum over
# the whole map. A high variance floor keeps the scratch's contrast, and --balance keeps the rare
# class from being ignored.

HERE := $(dir $(lastword $(MAKEFILE_LIST)))
.DELETE_ON_ERROR:

report.json: model.zarr
	cnnpipe evaluate --json > $@

model.zarr: pooled.zarr
	cnnpipe train --balance

pooled.zarr: images.zarr features.zarr
	cnnpipe extract --grid 1 --op max

features.zarr: images.zarr
	cnnpipe learn-features --method kmeans --count 64 --patch 3 --activation abs --variance-floor 1

images.zarr: files.txt
	cnnpipe load-images parts --holdout 0.3

# A folder's date ignores what happens inside its subfolders. This list is rewritten only when a
# file is added, removed, renamed or changed.
files.txt: FORCE | parts
	@find -L parts -type f -exec cksum {} + | sort > $@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi

parts:
	python $(HERE)draw_parts.py $@

FORCE:
