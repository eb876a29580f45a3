# The UFLDL exercise, with one rule a stage. Copy it beside the exercise's three MAT files, then:
#
#     make -f exercise.mk
#
# An artifact appears only when it is whole, so make can trust its date, even after a kill.

FEATURES ?= STL10Features.mat
TRAIN ?= stlTrainSubset.mat
TEST ?= stlTestSubset.mat
POOL ?= 19

evaluation.zarr: model.zarr
	cnnpipe evaluate

model.zarr: pooled.zarr
	cnnpipe train

pooled.zarr: convolved.zarr
	cnnpipe pool --size $(POOL)

convolved.zarr: images.zarr features.zarr
	cnnpipe convolve --batch 50

images.zarr: $(TRAIN) $(TEST)
	cnnpipe load-images --train $(TRAIN) --test $(TEST)

features.zarr: $(FEATURES)
	cnnpipe load-features $(FEATURES)
