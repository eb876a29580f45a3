# Runs accurate.toml, three layers of k-means features. A second run redoes only what has changed.
#
#     make -f examples/accurate.mk TRAIN=source TEST=source WORK=dir
#
# A source is anything that load-images reads. It leaves dir/model.zarr and dir/report.json.
# Images are resized to 64×64, which suits sources of 32 to 96 pixels. Set FLIP= (empty) where a
# mirror image is of another class, as with digits and letters.

WORK ?= work/accurate
SEED ?= 0
SIZE ?= 64
FLIP ?= --flip
SAMPLES ?= 100000
export TRAIN TEST

ifeq ($(and $(TRAIN),$(TEST)),)
$(error give TRAIN=source and TEST=source)
endif

HERE := $(dir $(lastword $(MAKEFILE_LIST)))

.DELETE_ON_ERROR:

$(WORK)/report.json: $(WORK)/model.zarr
	cnnpipe -C $(WORK) evaluate --json > $@

$(WORK)/model.zarr: FORCE
	@mkdir -p $(WORK)
	@sed 's/^samples = .*/samples = $(SAMPLES)/' $(HERE)accurate.toml > $(WORK)/accurate.toml
	cnnpipe fit --train "$$TRAIN" --test "$$TEST" --size $(SIZE) $(FLIP) --seed $(SEED) \
	    --stack $(WORK)/accurate.toml --work $(WORK) -o $@

FORCE:
