# Compiles each graph to PTX and to a program for this CPU, and rebuilds only when a file that it read has changed.
HEDDLE ?= heddle
GRAPHS := $(wildcard models/*/graph.json)
OUTPUTS := $(GRAPHS:models/%/graph.json=build/%.ptx) $(GRAPHS:models/%/graph.json=build/%.heddle)

all: $(OUTPUTS)

build/%.ptx: models/%/graph.json | build
	$(HEDDLE) compile $< --target sm_80 -o $@ --depfile $@.d

build/%.heddle: models/%/graph.json | build
	$(HEDDLE) compile $< --target cpu -o $@ --depfile $@.d

build:
	mkdir -p $@

# Each model's folder is also a golden case.
check: | build
	$(HEDDLE) test models --device cpu,emu --junit build/junit.xml

clean:
	rm -rf build

.PHONY: all check clean
-include $(OUTPUTS:=.d)
