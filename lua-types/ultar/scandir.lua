---@meta ultar.scandir
-- Types of `ultar.scandir`.

---The entries of one folder. Call its method with a colon.
---@class ultar.Folder
local Folder = {}

---Walks the full paths of all entries, subfolders included, without descending into them:
---`for path in folder:iter() do ... end`.
---
---The paths are sorted bytewise, so every rank sees the same order.
---@return fun(): string? next_path Gives the next path, and `nil` after the last.
---@nodiscard
function Folder:iter() end

---Lists folders.
---@class ultar.Scandir
local scandir = {}

---Opens a folder. Call it with a dot: `scandir.open("data")`.
---@param path string The path of the folder.
---@return ultar.Folder folder
---@nodiscard
function scandir.open(path) end

return scandir
