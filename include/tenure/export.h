/* Marks what libtenure exports. Everything else in it is hidden. */
#ifndef TENURE_EXPORT_H
#define TENURE_EXPORT_H

#define TENURE_API __attribute__((visibility("default")))

#endif
