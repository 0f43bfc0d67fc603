-- Set where one circle or sphere is all that is compared: its radius, as weighted. Searches then report arcs in place of chords.
ALTER TYPE knn._space ADD ATTRIBUTE radius float8;
