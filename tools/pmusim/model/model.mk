# SPDX-License-Identifier: GPL-2.0-only
# The model's unit tests.  Bochs's build compiles the model for itself.

MODEL := tools/pmusim/model

.PHONY: pmusim-unit
pmusim-unit: $(B)/pmusim/model-tests
	$<

$(B)/pmusim/model-tests: $(wildcard $(MODEL)/*.[ch] $(MODEL)/tests/*.[ch])
	mkdir -p $(@D)
	gcc -O1 -g -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all \
		-o $@ $(filter %.c,$^)
