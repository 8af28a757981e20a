// The sum of one share of the numbers from 1 to `last`.
long sum_of_share(long last, int share, int shares) {
  long sum = 0;
#pragma omp parallel for reduction(+ : sum)
  for (long number = 1 + share; number <= last; number += shares) sum += number;
  return sum;
}
