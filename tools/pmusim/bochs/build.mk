# SPDX-License-Identifier: GPL-2.0-only
# Bochs's own Makefile, plus our objects.  Runs at the top of the Bochs tree,
# where this directory is pmusim/ and the model is pmusim/model/.

SIMX86_OBJS := $(patsubst %.cc,%.o,$(wildcard pmusim/*.cc)) \
	       $(patsubst %.c,%.o,$(wildcard pmusim/model/*.c))

include Makefile

pmusim/%.o: pmusim/%.cc
	$(CXX) -c $(BX_INCDIRS) $(CXXFLAGS) -Wall -o $@ $<

pmusim/model/%.o: pmusim/model/%.c
	$(CC) -c $(CFLAGS) -Wall -Wextra -o $@ $<
