# The most accurate recipe: three layers of k-means features, each pooled over a 2×2 grid and joined.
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

RUN = cnnpipe -C $(WORK)
LEARN = $(RUN) learn-features $(<F) -o $(@F) --method kmeans --iterations 10 --samples $(SAMPLES) --seed $(SEED)
EXTRACT = $(RUN) extract $(<F) --features $(notdir $(word 2,$^)) -o $(@F) --power 0.5
# Strong whitening and normalization amplify noise, so most layers get little of either.
GENTLY = --epsilon 1 --variance-floor 0.015
SHRINK = --pool-size 3 --pool-stride 2

.DELETE_ON_ERROR:

$(WORK)/report.json: $(WORK)/model.zarr
	$(RUN) evaluate --json > $@

$(WORK)/model.zarr: $(WORK)/pooled1.zarr $(WORK)/pooled2.zarr $(WORK)/pooled3.zarr
	$(RUN) train $(^F) --loss ridge

# Each depth has a wide bank, whose pooled responses go to the classifier.
$(WORK)/pooled%.zarr: $(WORK)/maps%.zarr $(WORK)/wide%.zarr
	$(EXTRACT) --grid 2

$(WORK)/wide1.zarr: $(WORK)/maps1.zarr
	$(LEARN) --count 512 --patch 4 --alpha 0.25 $(GENTLY)

$(WORK)/wide2.zarr: $(WORK)/maps2.zarr
	$(LEARN) --count 1600 --patch 3 --alpha 0 $(GENTLY)

$(WORK)/wide3.zarr: $(WORK)/maps3.zarr
	$(LEARN) --count 1600 --patch 2 --alpha 0 $(GENTLY)

# A narrow bank and an overlapping pool make the next depth's maps, at half the size.
$(WORK)/maps3.zarr: $(WORK)/maps2.zarr $(WORK)/narrow2.zarr
	$(EXTRACT) $(SHRINK)

$(WORK)/narrow2.zarr: $(WORK)/maps2.zarr
	$(LEARN) --count 96 --patch 3 --alpha 0 $(GENTLY)

$(WORK)/maps2.zarr: $(WORK)/maps1.zarr $(WORK)/narrow1.zarr
	$(EXTRACT) $(SHRINK)

$(WORK)/narrow1.zarr: $(WORK)/maps1.zarr
	$(LEARN) --count 64 --patch 5 --activation abs --epsilon 0.15 --variance-floor 0.0015

$(WORK)/maps1.zarr: $(WORK)/sources.txt
	cnnpipe load-images --train "$$TRAIN" --test "$$TEST" --size $(SIZE) $(FLIP) -o $@

# Rewritten only when a setting or a source file changes, so that everything is then remade.
$(WORK)/sources.txt: FORCE
	@mkdir -p $(WORK)
	@{ echo $(SEED) $(SIZE) $(FLIP) $(SAMPLES); find -L "$$TRAIN" "$$TEST" -type f -exec cksum {} + | sort; } > $@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi

FORCE:
