// SPDX-License-Identifier: GPL-2.0-only
/* The names of the quirks. */
#include <string.h>

#include "internal.h"

static const char *const names[] = {
#define QUIRK(id, name) \
	[QUIRK_##id] = (name),
#include "quirks.h"
#include "amd_quirks.h"
#undef QUIRK
};

uint32_t pmu_find_quirks(const char *name)
{
	uint32_t found = 0;

	for (unsigned int i = 0; i < ARRAY_SIZE(names); i++) {
		if (!strcmp(name, names[i]) || !strcmp(name, "all"))
			found |= BIT_ULL(i);
	}
	return found;
}
