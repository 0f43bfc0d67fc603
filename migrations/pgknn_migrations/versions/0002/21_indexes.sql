-- The knn._key_version with which its keys were computed.
ALTER TABLE knn._indexes ADD key_version int NOT NULL DEFAULT 1;
GRANT INSERT (key_version) ON knn._indexes TO PUBLIC;

DROP FUNCTION IF EXISTS knn._walk(text[], knn._space, knn._point, float8[], text, int, int);
