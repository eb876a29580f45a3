# Every stage on 5,000 handwritten digits, and then a map of a made-up scene. `make demo` runs this.

WORK ?= work/demo
HERE := $(dir $(lastword $(MAKEFILE_LIST)))
RUN = cnnpipe -C $(WORK)

.PHONY: demo
demo:
	mkdir -p $(WORK)
	python $(HERE)digits.py $(WORK)/digits.npz
	$(RUN) load-images digits.npz --holdout 0.2
	$(RUN) learn-features --count 64
	$(RUN) convolve --batch 32 --dtype float16
	$(RUN) pool --size 7
	$(RUN) verify pooled.zarr
	$(RUN) train
	$(RUN) evaluate
	$(RUN) predict digits.npz -o predictions.csv
	@for name in images features convolved pooled model evaluation; do \
	    $(RUN) show $$name.zarr -o $$name.png || exit; done
	python $(HERE)draw_scene.py $(WORK)
	$(RUN) fit scene.png --masks strokes.png --ignore 0 -o scene-model.zarr
	$(RUN) segment scene.png --model scene-model.zarr -o map.tif
	$(RUN) show map.tif -o map.png
