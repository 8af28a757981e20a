#include <cJSON.h>
#include <stdio.h>

int main(void) { return puts(cJSON_PrintUnformatted(cJSON_Parse("[ 1, 2 ]"))) < 0; }
