# The exercise from STL-10's official files. `make stl10` runs this.
#
#     STL10=folder    an unpacked stl10_binary/, instead of the 2.6 GB download
#     FEATURES=file   features to load, instead of learning them
#     LEARN=options   for learn-features, such as '--method kmeans'
#
# STL-10 is by Adam Coates, Honglak Lee and Andrew Ng.

WORK ?= work/stl10
STL10 ?= $(WORK)/stl10_binary
URL ?= http://ai.stanford.edu/~acoates/stl10/stl10_binary.tar.gz
MD5 ?= 91f7769df0f17e558f3565bffb0c7dfb
BANK = $(if $(FEATURES),loaded-features,features)
export WORK STL10 FEATURES URL MD5

.PHONY: stl10
stl10: $(filter $(WORK)/stl10_binary,$(STL10))
	cnnpipe load-images --train "$$STL10" --test "$$STL10" --classes airplane,car,cat,dog --size 64 \
	    -o "$$WORK/images.zarr"
ifdef FEATURES
	cnnpipe load-features "$$FEATURES" -o "$$WORK/$(BANK).zarr"
else
	cnnpipe -C "$$WORK" learn-features $(LEARN)
endif
	cnnpipe -C "$$WORK" extract --features $(BANK).zarr --pool-size 19
	cnnpipe -C "$$WORK" train
	cnnpipe -C "$$WORK" evaluate
	@for name in images $(BANK) pooled model evaluation; do \
	    cnnpipe -C "$$WORK" show $$name.zarr -o $$name.png || exit; done

$(WORK)/stl10_binary:
	mkdir -p $@.download
	curl --fail --location --continue-at - --output $@.download/archive.tar.gz "$$URL"
	python -c 'import hashlib, sys; sys.exit(hashlib.file_digest(sys.stdin.buffer, "md5").hexdigest() != sys.argv[1])' \
	    "$$MD5" < $@.download/archive.tar.gz \
	    || { rm $@.download/archive.tar.gz; echo "Error: the download has the wrong MD5; run this again" >&2; exit 1; }
	tar -xzf $@.download/archive.tar.gz -C $@.download --exclude unlabeled_X.bin
	mv $@.download/stl10_binary $@
	rm -r $@.download
