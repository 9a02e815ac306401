/* A shared library that is finalised after the preloaded one, as any that a program loads is. */

void (*on_unload)(void);

__attribute__((destructor)) static void unload(void) {
    on_unload();
}
