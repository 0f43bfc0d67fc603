DROP FUNCTION IF EXISTS knn._walk(text[], knn._space, knn._point, float8[], text, int, int);
