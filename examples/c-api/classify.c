/* Runs the program compiled from graph.json on a few points. */
#include <heddle/heddle.h>
#include <stdio.h>
#include <stdlib.h>

static void check(heddle_status status) {
  if (status == HEDDLE_OK) return;
  fprintf(stderr, "classify: %s\n", heddle_last_error());
  exit((int)status);
}

int main(int argc, char** argv) {
  if (argc < 2 || argc > 3) {
    fprintf(stderr, "usage: classify PROGRAM [DEVICE]\n");
    return 2;
  }
  heddle_session* session = NULL;
  check(heddle_load(argv[1], argc == 3 ? argv[2] : "auto", 0, &session));

  const float points[][2] = {{2, 0}, {0, 1}, {-1, -1}};
  for (size_t i = 0; i < sizeof points / sizeof points[0]; ++i) {
    float p[3];
    check(heddle_bind_input(session, "point", points[i], sizeof points[i]));
    check(heddle_step(session));
    check(heddle_read_output(session, "probabilities", p, sizeof p));
    printf("(%g, %g): %.3f %.3f %.3f\n", points[i][0], points[i][1], p[0], p[1], p[2]);
  }
  heddle_free(session);
  return 0;
}
